import re
import shutil
import subprocess
import sys
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import psutil

from surrogate_core.studies.catalog import STUDIES


def test_the_demo_keeps_finished_runs_outlives_a_failure_and_serves_until_stopped(smoke_run, tmp_path):
    for study in STUDIES:
        shutil.copytree(smoke_run(study), tmp_path / f"{study}-smoke")
    (tmp_path / "two_jet-smoke" / "run.json").write_text("damaged")
    command = [sys.executable, "-m", "surrogate_core", "demo", "--preset", "smoke", "--runs", tmp_path, "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["env", "BROWSER=true", *command], **pipes) as demo:
        try:
            shown = ""
            while not ("The demo has ended" in shown and (url := re.search(r"http://\S+", shown))):
                line = demo.stdout.readline()
                assert line, demo.stderr.read()
                shown += line
            with build_opener(ProxyHandler({}), HTTPCookieProcessor()).open(url[0], timeout=120) as page:
                assert b"Surrogate Lab" in page.read()
            children = psutil.Process(demo.pid).children()
        finally:
            demo.terminate()
        errors = demo.stderr.read()
    assert shown.count("already finished") == len(STUDIES) - 1
    assert (demo.returncode, "These studies failed: two_jet." in errors) == (1, True)
    assert children and not any(child.is_running() for child in children)
