"""Jobs on a head and two workers, with a token, a shared MLflow and S3."""

import json
import subprocess
import tempfile
from pathlib import Path

import pytest
import requests
from soak import KINDS, OPTIONS, Kill, Soak

from privtune import search
from privtune.cluster import Jobs, submission
from privtune.cluster.dashboard import Dashboard
from privtune.core import InputError, PrivtuneError
from privtune.core.storage import writable
from privtune.features import open_dataset, save_dataset

import embedding_support
from fault_support import DATA, assert_whole, finished, write_slow_search
from lab import JOBS, MLFLOW, running_lab, traced_addresses, tracer
from steering_support import people, steer
from support import PRIVTUNE, ROOT, mlflow_runs, privtune, wait_until, write_photos
from tracking_support import mirror, store_search

pytestmark = pytest.mark.system

TINY = {"seeds": 1, "space": {"max_epochs": 2}}


@pytest.fixture(scope="module", autouse=True)
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.getbasetemp()) as lab:
        yield lab


def test_a_job_with_own_code_and_data_is_stopped_resumed_and_pulled(lab, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/jobs")
    save_dataset(DATA, "data")
    write_slow_search("job", epochs=25, seeds=4)
    command = ["submit", "--address", JOBS, "run", "spec.yaml", "--data", "data"]
    *lines, id_ = privtune(*command).stdout.splitlines()
    assert MLFLOW in lines[-1]
    folder = lab.on_head(Jobs(JOBS).status(id_).out)
    assert not lab.on_head(Path("data").absolute()).exists()
    wait_until(lambda: finished(folder))
    assert "STOPPED" in privtune("jobs", "stop", id_, "--address", JOBS).stdout
    before = finished(folder)
    assert 0 < len(before) < 12

    done = privtune(*command, "--wait")
    again = done.stdout.splitlines()[-1]
    status = privtune("jobs", "status", again, "--address", JOBS).stdout
    assert all(part in status for part in ("SUCCEEDED", "12/12 runs", "Best")), status
    (published,) = lab.on_head(lab.folder).glob(f"ray/session_2*/logs/{again}-progress.json")
    assert json.loads(published.read_text()).items() >= {"done": 12, "total": 12}.items()
    listed = privtune("jobs", "list", "--address", JOBS).stdout.splitlines()
    assert [line.split()[:2] for line in listed] == [[id_, "STOPPED"], [again, "SUCCEEDED"]]
    privtune("jobs", "pull", again, "--address", JOBS, "--out", "pulled")
    assert_whole("pulled", before, "/Users/me/jobs")
    assert len(search.predict("pulled", "data")) == len(DATA.images)

    client, runs = mlflow_runs("/Users/me/jobs")
    summary = runs["summary"][0].info
    assert summary.artifact_uri.startswith("mlflow-artifacts:")
    assert "report.html" in {file.path for file in client.list_artifacts(summary.run_id)}
    token = {"Authorization": f"Bearer {lab.secrets['RAY_AUTH_TOKEN']}"}
    seen = [requests.get(f"{JOBS}/api/jobs/", headers=token).text, done.stderr, repr(runs)]
    files = [*Path("pulled").rglob("*.*"), *lab.folder.glob("*.log")]
    seen += [file.read_text(errors="replace") for file in files]
    assert not [secret for secret in lab.secrets.values() if secret in "".join(seen)]


def test_a_search_on_s3_outlives_each_kind_of_kill(lab):
    """The short form of benchmarks/soak.py."""
    bursts = [
        [Kill("worker", 1), Kill("node", 2), Kill("MLflow logger"), Kill("MLflow server")],
        [Kill("driver")],
    ]
    with tempfile.TemporaryDirectory(prefix="soak") as shared:
        soak = Soak(lab, shared, bursts)
        soak.start()
        with pytest.raises(InputError, match="another search is running"):
            search.run("spec.yaml", **OPTIONS)

        soak.disturb()
        assert "MLflow" in soak.finish()
        assert (set(soak.kills), len(soak.kept)) == (set(KINDS), 20)

        result = search.run("spec.yaml", **OPTIONS)
        assert (result.trained, result.address) == (0, OPTIONS["out"])
        assert_whole(result.out, soak.kept)


def test_the_report_of_a_search_that_is_running_on_s3_stays_in_a_local_copy():
    address = "s3://bucket/running"
    with writable(address, "search") as (folder, remote):
        steer(people([1, 2]), out=folder)
        remote.push(folder)
        result = search.report(address)
        assert (len(result.runs), result.address) == (4, None)
        assert (result.out / "report.html").is_file()
        assert "report.html" not in remote.list()


def test_long_names_fit_postgresql():
    names = ["a" * 9000 + letter + "z" * 9000 for letter in "12"]
    for out in ("one", "two"):
        store_search(out, names, dataset_name="d" * 600)
    experiments = [mirror(out).name for out in ("one", "two")]
    assert len(set(experiments)) == 2
    _, runs = mlflow_runs(experiments[1])
    assert len({run.info.run_name for run in runs["seed"] + runs["configuration"]}) == 6
    assert {run.info.run_name[-9:] for run in runs["seed"]} == {" seed=789", " seed=790"}
    assert len({run.data.params["note"] for run in runs["seed"]}) == 2


def test_an_extraction_is_a_job_too(seeded_models):
    write_photos("photos", [f"{kind}/a {n}.jpg" for kind in ("public", "private") for n in "123"])
    models = ["--detector", seeded_models["detector"], "--scene-model", "none"]
    extract = ["extract", "photos", "--out", "made", "--detector-size", "128", *models]
    Path("tags.csv").write_text("image,tag\npublic/a 1.jpg,bridge\n")
    Path("concepts.csv").write_text("id,concept\n1,a passport\n")
    extract += ["--tags", "tags.csv", "--concepts", "concepts.csv"]
    extract += ["--concept-model", f"hf:{embedding_support.clip(Path('clip'))}"]
    id_ = privtune("submit", "--address", JOBS, "--wait", *extract).stdout.splitlines()[-1]
    assert Jobs(JOBS).progress(id_).startswith("6/6 photos")
    made = open_dataset(Jobs(JOBS).pull(id_, "made"))
    assert (len(made.images), made.tags, made.concepts) == (6, ["bridge"], ["a passport"])


def test_a_request_that_the_cluster_cannot_meet_fails_the_job(monkeypatch):
    monkeypatch.setenv("PRIVTUNE_WAIT_SECONDS", "3")
    arguments = ["reproduce", "mlp-grid", "--data", "demo", "--gpus-per-pack", "0.5", "--wait"]
    arguments += ["--retry-failed"]
    command = [*tracer("trace"), PRIVTUNE, "submit", "--address", JOBS, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert "Waiting for the cluster to offer a worker with 0.5 GPU and 1 CPU" in done.stderr
    assert "offered no worker with 0.5 GPU and 1 CPU in 3 seconds" in done.stderr
    assert "INFO" not in done.stderr
    assert Jobs(JOBS).progress(done.stdout.splitlines()[-1]).startswith("0/180 runs")

    # The same command shows that submitting and following contact the given address alone.
    contacted = {(host, port) for call, host, port in traced_addresses("trace") if call != "bind"}
    assert contacted == {("127.0.0.1", 8265)}


def test_a_job_that_has_reported_nothing_has_no_progress():
    dashboard = Dashboard(JOBS)
    dashboard.submit("silent", "true")
    dashboard.wait("silent", seconds=120)
    assert Jobs(JOBS).progress("silent") is None


def test_what_is_wrong_is_named_before_a_job_starts(monkeypatch):
    before = Jobs(JOBS).list()
    with pytest.raises(InputError, match="Did you mean 'depth'"):
        search.submit({"space": {"depht": 1}}, address=JOBS, data="demo")
    with pytest.raises(InputError, match="absent: not found here, nor on the cluster's head"):
        search.submit(TINY, address=JOBS, data="absent")
    save_dataset(DATA, "data")
    monkeypatch.setattr(submission, "MAX_SHIPPED_BYTES", 1000)
    with pytest.raises(InputError, match="or at an s3:// address"):
        search.submit(TINY, address=JOBS, data="data")
    Path("privtune-9.0.dist-info").mkdir()
    Path("privtune-9.0.dist-info/METADATA").write_text("Name: privtune\nVersion: 9.0\n")
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(InputError, match=r"privtune is 9\.0 here and \S+ there"):
        search.submit(TINY, address=JOBS, data="demo")
    assert Jobs(JOBS).list() == before


def test_doctor_passes_the_lab_and_names_each_wrong_secret(lab, monkeypatch):
    def states():
        checks = list(search.doctor(address=JOBS, out="s3://bucket/runs"))[2:]
        return {check.subject: (check.state, check.finding) for check in checks}

    assert [state for state, _ in states().values()] == ["ok"] * 3
    remedies = {
        "Ray": "RAY_AUTH_TOKEN",
        "MLflow": "MLFLOW_TRACKING_PASSWORD",
        "storage": "AWS_SECRET_ACCESS_KEY",
    }
    for name in remedies.values():
        monkeypatch.setenv(name, "mistyped")
    for subject, (state, finding) in states().items():
        assert state == "problem", subject
        assert remedies[subject] in finding
        assert "mistyped" not in finding


def test_nothing_answers_without_a_secret(monkeypatch):
    monkeypatch.delenv("RAY_AUTH_TOKEN")
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", "absent")
    with pytest.raises(InputError, match="wants a token"):
        Jobs(JOBS).list()
    url = f"{MLFLOW}/api/2.0/mlflow/experiments/search?max_results=1"
    for login in (None, ("admin", "password"), ("admin", "password1234")):
        assert requests.get(url, auth=login).status_code == 401
    started = subprocess.run([ROOT / "mlflow/serve.sh"], env={}, capture_output=True, text=True)
    assert "PGPASSWORD: set it" in started.stderr


def test_an_s3_folder_that_holds_something_else_is_left_alone():
    with writable("s3://bucket/mine", "job") as (folder, _):
        (folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="holds something else"):
        search.run(TINY, data=DATA, out="s3://bucket/mine")
    with pytest.raises(PrivtuneError, match="no such bucket"):
        open_dataset("s3://absent/data")
