// What MLflow's page keeps in the browser alone, so that no tag of an experiment can set it.

// Its other mode, GenAI, shows no runs. A visitor's own choice stays.
const MODE_KEY = "mlflow.workflowType_v1";
if (localStorage.getItem(MODE_KEY) === null) {
  localStorage.setItem(MODE_KEY, JSON.stringify("machine_learning"));
}

// The assistant would open by itself, over a quarter of the window.
localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");

const visitedExperiments = new Set();
let currentView = null;

async function applyDefaults() {
  const address = location.hash;
  const [path, query] = address.split("?");
  const parameters = new URLSearchParams(query);
  const view = parameters.get("viewStateShareKey");
  const isOtherView = view !== currentView;
  currentView = view;

  // A saved view holds its charts, but not that they are to be shown.
  if (isOtherView && /^chart(-|$)/.test(view) && !parameters.has("compareRunsMode")) {
    location.replace(`${address}&compareRunsMode=CHART`);
  }

  // A search's experiment opens with its ranking, the first time.
  const experiment = path.match(/^#\/experiments\/(\d+)\/runs$/)?.[1];
  if (!experiment || visitedExperiments.has(experiment)) return;
  visitedExperiments.add(experiment);
  if (view || parameters.get("searchFilter")) return;

  const response = await fetch(`ajax-api/2.0/mlflow/experiments/get?experiment_id=${experiment}`);
  const tags = (await response.json()).experiment?.tags ?? [];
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
