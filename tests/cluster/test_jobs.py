"""Jobs on a head and two workers, with a token, a shared MLflow and S3."""

import json
import subprocess
import time
from pathlib import Path

import pytest
import requests

from privtune import search
from privtune.cluster import Jobs, submission
from privtune.cluster.dashboard import Dashboard
from privtune.core import InputError, PrivtuneError
from privtune.core.storage import writable
from privtune.features import open_dataset, save_dataset
from privtune.models.training.checkpoint import epoch_of

from fault_support import DATA, assert_whole, finished, write_slow_search
from lab import JOBS, MLFLOW, running_lab, traced_addresses, tracer
from support import PRIVTUNE, ROOT, mlflow_runs, privtune, wait_until, write_photos

pytestmark = pytest.mark.system

TINY = {"seeds": 1, "space": {"max_epochs": 2}}


@pytest.fixture(scope="module", autouse=True)
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.getbasetemp()) as lab:
        yield lab


def wait_for_end(job):
    """Follow a job to its end. Return the job and its log."""
    log = "".join(Jobs(JOBS).follow(job.id))
    assert "entrypoint for job" not in log
    return Jobs(JOBS).status(job.id), log


def test_a_job_with_own_code_and_data_is_stopped_resumed_and_pulled(lab):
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
    assert_whole("pulled", before)
    assert len(search.predict("pulled", "data")) == len(DATA.images)

    client, runs = mlflow_runs("job on small (synthetic data)")
    summary = runs["summary"][0].info
    assert summary.artifact_uri.startswith("mlflow-artifacts:")
    assert "report.html" in {file.path for file in client.list_artifacts(summary.run_id)}
    token = {"Authorization": f"Bearer {lab.secrets['RAY_AUTH_TOKEN']}"}
    seen = [requests.get(f"{JOBS}/api/jobs/", headers=token).text, done.stderr, repr(runs)]
    files = [*Path("pulled").rglob("*.*"), *lab.folder.glob("*.log")]
    seen += [file.read_text(errors="replace") for file in files]
    assert not [secret for secret in lab.secrets.values() if secret in "".join(seen)]


def test_a_search_on_s3_outlives_a_node_and_mlflow(lab):
    save_dataset(DATA, "s3://bucket/data")
    write_slow_search("lost", epochs=70)
    options = {"data": "s3://bucket/data", "out": "s3://bucket/lost"}
    job = search.submit("spec.yaml", address=JOBS, **options)

    def files_on_head(pattern):
        return list(
            lab.on_head(lab.folder).glob(f".cache/privtune/s3-write/*/bucket/lost/{pattern}")
        )

    def checkpoint_epochs():
        epochs = {file: epoch_of(file) for file in files_on_head("checkpoints/*.safetensors")}
        # A checkpoint that was deleted after it was listed has the epoch 0.
        return {file: epoch for file, epoch in epochs.items() if epoch > 0}

    def both_workers_are_under_way():
        epochs = checkpoint_epochs()
        return len(epochs) == 2 and min(epochs.values()) >= 10

    wait_until(lambda: files_on_head("search.json"))
    with pytest.raises(InputError, match="another search is running"):
        search.run("spec.yaml", **options)

    wait_until(both_workers_are_under_way)
    lab.kill("worker2")
    at_the_kill = checkpoint_epochs()
    lab.kill("mlflow")
    assert len(at_the_kill) == 2

    seen_later = {file: set() for file in at_the_kill}
    jobs = Jobs(JOBS)
    while jobs.status(job.id).status == "RUNNING":
        for file, epoch in checkpoint_epochs().items():
            seen_later.setdefault(file, set()).add(epoch)
        time.sleep(0.1)
    for file, epoch in at_the_kill.items():
        # One more checkpoint may have been on its way when the node died, so the pack must pass it.
        assert max(seen_later[file], default=0) > epoch + 1, "the pack was not seen to go on"
        assert min(seen_later[file]) >= epoch, "the pack started again from an earlier epoch"

    lab.start_mlflow()
    job, log = wait_for_end(job)
    assert job.status == "SUCCEEDED", log
    assert "MLflow" in log
    before = finished(Jobs(JOBS).pull(job.id, "pulled"))
    assert len(before) == 6

    lab.wait_for_mlflow()
    result = search.run("spec.yaml", **options)
    assert (result.trained, result.address) == (0, "s3://bucket/lost")
    assert_whole(result.out, before)


def test_an_extraction_is_a_job_too(seeded_models):
    write_photos("photos", [f"{kind}/a {n}.jpg" for kind in ("public", "private") for n in "123"])
    models = ["--detector", seeded_models["detector"], "--scene-model", "none"]
    extract = ["extract", "photos", "--out", "made", "--detector-size", "128", *models]
    id_ = privtune("submit", "--address", JOBS, "--wait", *extract).stdout.splitlines()[-1]
    assert Jobs(JOBS).progress(id_).startswith("6/6 photos")
    assert len(open_dataset(Jobs(JOBS).pull(id_, "made")).images) == 6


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
