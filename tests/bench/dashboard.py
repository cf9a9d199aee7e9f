"""How soon the dashboard's first page can be used, with 5,000 runs on `local`, in real Chromium."""

import tempfile
import time
from pathlib import Path

from support.dashboard import chromium, serving
from support.history import write_ended_runs
from timing import header, medians, row

RUNS = 5000


def run(rounds):
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        runs = (
            {"name": f"run-{n}", "owner": f"user-{n % 7}", "price_per_hour": 3, "ago": n / 9}
            for n in range(RUNS)
        )
        write_ended_runs(Path(scratch), runs)

        def first_page():
            page = browser.new_page()
            with serving(cwd=scratch, env={"TRAINSTACK_HOME": scratch}) as server:
                started = time.perf_counter()
                page.goto(server.url)
                page.get_by_role("link", name="run-0", exact=True).wait_for()
                taken = time.perf_counter() - started
                page.close()
                return taken

        header("Measure", "Takes")
        row(
            "from the printed address to a list of 5,000 runs",
            f"{medians(rounds, page=first_page)['page']:.2f} s",
        )
