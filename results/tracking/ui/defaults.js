// What no tag of an experiment can set in MLflow's page. `privtune ui` and mlflow/serve.sh add it.

// Its other mode, GenAI, shows no runs. A visitor's own choice stays.
const MODE_KEY = "mlflow.workflowType_v1";
if (localStorage.getItem(MODE_KEY) === null) {
  localStorage.setItem(MODE_KEY, JSON.stringify("machine_learning"));
}

// The assistant would open by itself, over a quarter of the window.
localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");

const FILTERS = [
  "searchFilter", "orderByKey", "orderByAsc", "startTime", "lifecycleFilter", "modelVersionFilter",
  "datasetsFilter",
];
const visitedExperiments = new Set();
let currentPage = null;
let addressToRestore = null;

function readAddress() {
  const [path, query] = location.hash.split("?");
  const parameters = new URLSearchParams(query);
  const view = parameters.get("viewStateShareKey");
  const hasFilters = FILTERS.some((name) => parameters.has(name));
  return { path, parameters, view, hasFilters, page: `${path} ${view}` };
}

async function fetchTags(experiment) {
  const response = await fetch(`ajax-api/2.0/mlflow/experiments/get?experiment_id=${experiment}`);
  return (await response.json()).experiment?.tags ?? [];
}

// The page adds a saved view's filters to the address, and opens no view at an address that has
// some. So after a reload or Back they are taken out, and put back once the view is open.
function reopenView() {
  const { path, parameters, view, hasFilters, page } = readAddress();
  if (!view || !hasFilters || page === currentPage) return;
  addressToRestore = location.hash;
  currentPage = page;
  for (const name of FILTERS) parameters.delete(name);
  history.replaceState(history.state, "", `${path}?${parameters}`);
}

async function applyDefaults() {
  const address = location.hash;
  const { path, parameters, view, hasFilters, page } = readAddress();
  const isOtherView = page !== currentPage;
  currentPage = page;

  if (isOtherView) addressToRestore = null;
  if (addressToRestore && hasFilters) {
    if (addressToRestore !== address) location.replace(addressToRestore);
    addressToRestore = null;
  }

  // A saved view holds its charts, but not that they are to be shown.
  if (isOtherView && /^(chart|training)(-|$)/.test(view) && !parameters.has("compareRunsMode")) {
    location.replace(`${address}&compareRunsMode=CHART`);
  }

  // A search's experiment opens with its ranking, the first time.
  const experiment = path.match(/^#\/experiments\/(\d+)\/runs$/)?.[1];
  if (!experiment || visitedExperiments.has(experiment)) return;
  visitedExperiments.add(experiment);
  if (view || parameters.get("searchFilter")) return;

  const tags = await fetchTags(experiment);
  const hasRanking = tags.some((tag) => tag.key === "mlflow.sharedViewState.ranking");
  if (hasRanking && location.hash.split("?")[0] === path) {
    location.replace(`${path}?viewStateShareKey=ranking`);
  }
}

// The page changes its address through these two methods, which send no event.
for (const method of ["pushState", "replaceState"]) {
  const original = history[method].bind(history);
  history[method] = (...parts) => {
    original(...parts);
    setTimeout(applyDefaults);
  };
}
addEventListener("hashchange", applyDefaults);
addEventListener("popstate", reopenView);
reopenView();

// MLflow's tables and charts refresh themselves, but not the description with a search's progress.
async function refreshDescription() {
  const experiment = readAddress().path.match(/^#\/experiments\/(\d+)\//)?.[1];
  const link = document.querySelector('p > a[target][href*="viewStateShareKey=ranking"]');
  if (!experiment || !link || document.hidden) return;

  const note = (await fetchTags(experiment)).find((tag) => tag.key === "mlflow.note.content");
  const line = note?.value.match(/^.*\[Ranking\]\(#\/experiments\/.*$/m)?.[0];
  if (!line) return;
  const parts = line.split(/(\[\w+\]\(#\/experiments\/[^)]*\))/).map((part, place) => {
    if (place % 2 === 0) return part.replace(/&#(\d+);/g, (_, code) => String.fromCodePoint(code));
    const [, textContent, href] = part.match(/\[(\w+)\]\((.*)\)/);
    return Object.assign(document.createElement("a"), { textContent, href, target: "_blank" });
  });
  link.parentElement?.replaceChildren(...parts);
}
setInterval(refreshDescription, 5000);

// A comparison plots a run's first metric, and PostgreSQL returns them in no fixed order. In the
// order of their names, which SQLite keeps, `average_objective` is the first.
const plainFetch = fetch;
window.fetch = async (...request) => {
  const response = await plainFetch(...request);
  if (!response.ok || !response.url.endsWith("/mlflow/runs/search")) return response;
  const answer = await response.json();
  for (const run of answer.runs ?? []) {
    run.data?.metrics?.sort((one, other) => (one.key < other.key ? -1 : 1));
  }
  return Response.json(answer);
};

// The legends of a comparison show the start of each run's id, where its name would tell more.
const runNames = new Map();

async function fetchRunName(id) {
  const response = await fetch(`ajax-api/2.0/mlflow/runs/get?run_id=${encodeURIComponent(id)}`);
  return (await response.json()).run?.info.run_name;
}

async function nameComparedRuns() {
  const { path, parameters } = readAddress();
  if (path !== "#/compare-runs") return;
  for (const id of JSON.parse(parameters.get("runs") ?? "[]")) {
    if (!runNames.has(id)) runNames.set(id, fetchRunName(id));
    const name = await runNames.get(id);
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (name && texts.nextNode()) {
      const text = texts.currentNode;
      if (!text.data.startsWith(`${id.slice(0, 8)} · `)) continue;
      text.data = name;
      text.parentElement.style.whiteSpace = "normal";
    }
  }
}
new MutationObserver(nameComparedRuns).observe(document, { childList: true, subtree: true });
