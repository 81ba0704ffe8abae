"""RHEL 9 has SQLite 3.34, so the tests that cover every statement run on that release too."""

import os
import subprocess
import sys

import psutil
from rig import ROOT, need

USES_EVERY_STATEMENT = [
    "tests/agents/runtime/test_store.py",
    "tests/agents/runtime/test_retention.py",
    "tests/agents/site/test_backup.py",
    "tests/agents/runtime/receipts/test_folding.py",
    "tests/agents/runtime/receipts/test_recovery.py::test_a_supplier_withdraws_the_receipt_for_a_result_that_died_with_it",
    "tests/agents/operations/test_accounts.py::test_an_upgraded_store_has_the_tables_of_a_new_one",
    "tests/agents/custom/test_releases.py::test_no_day_holds_more_than_the_daily_budget_across_power_cuts",
    "tests/agents/offloading/test_misbehaviour.py::test_a_restarted_supplier_runs_a_lost_task_again_only_as_a_new_attempt",
    "tests/cli/commands/test_agent.py::test_the_budget_command_says_what_was_spent_in_plain_words",
    "tests/system/test_upgrade.py::test_a_site_of_the_first_release_opens_whole_and_carries_on",
]


def test_agents_run_on_sqlite_3_34(tmp_path):
    install = [need("micromamba"), "create", "-qy", "-p", tmp_path / "old", "-c", "conda-forge", "--no-deps"]
    subprocess.run([*install, "sqlite=3.34.0"], check=True, capture_output=True)
    # Python also names functions that came later, and that no agent calls. The usual library still supplies those.
    [usual] = [part.path for part in psutil.Process().memory_maps() if "libsqlite3" in part.path]
    environment = os.environ | {"LD_PRELOAD": f"{tmp_path}/old/lib/libsqlite3.so.0 {usual}"}
    version = [
        sys.executable,
        "-c",
        "import sqlite3; print(sqlite3.connect('').execute('SELECT sqlite_version()').fetchone()[0])",
    ]
    assert subprocess.check_output(version, env=environment) == b"3.34.0\n"
    tests = [sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "runs", *USES_EVERY_STATEMENT]
    done = subprocess.run(tests, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
