import os
from fnmatch import fnmatchcase
from unittest.mock import patch

import pytest

# Slow by nature, and so in `make test-slow`.
SLOW = (
    # They wait for leases, timeouts or back-offs to run out.
    "tests/batch/test_first_hour.py::*",
    "tests/batch/test_map.py::test_a_run_outlives_*",
    "tests/batch/test_map.py::test_a_lost_host_*",
    "tests/batch/test_map.py::test_many_items_*",
    "tests/batch/test_map.py::test_an_item_that_kills_*",
    "tests/batch/test_map.py::test_an_item_that_outgrows_*",
    "tests/batch/test_map.py::test_a_time_limit_*",
    "tests/batch/test_map.py::test_a_rate_*",
    "tests/batch/test_map.py::test_a_run_is_cancelled_*",
    "tests/past/test_failed.py::test_each_way_*",
    "tests/past/test_failed.py::test_eject_*",
    "tests/past/test_usage.py::test_a_wait_goes_*",
    "tests/past/test_usage.py::test_memory_up_to_*",
    "tests/past/test_usage.py::test_totals_*",
    "tests/services/test_debounce.py::*",
    "tests/threads/test_suspects.py::*",
    "tests/batch/test_map.py::test_a_script_*",
    "tests/batch/test_models.py::*",
    "tests/batch/test_notices.py::*",
    "tests/chaos/test_chaos.py::*",
    "tests/services/test_acquire.py::*_holder_*",
    "tests/services/test_acquire.py::test_it_takes_turns_*",
    "tests/services/test_async.py::test_a_body_that_blocks_*",
    "tests/services/test_async_together.py::*",
    "tests/services/test_batches.py::test_a_soft_*",
    "tests/services/test_batches.py::*_outlives_*",
    "tests/services/test_batches.py::test_a_crash_*",
    "tests/services/test_batches.py::test_and_the_others_*",
    "tests/acceptance/test_gangs.py::test_strict_spread_counts_*",
    "tests/fleet/test_tied_work.py::test_a_real_worker_stays_*",
    "tests/services/test_throttled.py::*",
    "tests/failures/test_deploys.py::*",
    "tests/failures/test_failover.py::*",
    "tests/failures/test_hooks.py::*",
    "tests/failures/test_pools.py::*",
    "tests/failures/test_redis_faults.py::*",
    "tests/failures/test_services.py::*",
    "tests/failures/test_shutdown.py::*",
    "tests/failures/test_sick_hosts.py::*",
    "tests/failures/test_silence.py::*",
    "tests/failures/test_threads.py::*",
    "tests/fleet/test_workers.py::*",
    "tests/fleet/test_packing.py::*many_cases*",
    "tests/flower/test_slow_redis.py::*",
    "tests/promises/test_migration.py::test_a_fleet_*",
    "tests/promises/test_repair.py::test_a_damaged_record_*",
    "tests/failures/test_damage.py::test_an_evicted_key_*",
    "tests/promises/test_repair_machine.py::*",
    "tests/acceptance/test_placement.py::test_same_host_fails_when_that_host_is_gone",
    # They build, install, drive a browser, or start many programs one after another.
    "tests/acceptance/test_app.py::*",
    "tests/acceptance/test_choices.py::test_check_*",
    "tests/acceptance/test_cli.py::test_a_key_with_control_*",
    "tests/acceptance/test_cli.py::test_an_operator_*",
    "tests/acceptance/test_cli_check.py::*",
    "tests/acceptance/test_fixture.py::*",
    "tests/acceptance/test_limits_as_hosts_join.py::*",
    "tests/acceptance/test_shared_memory.py::*",
    "tests/acceptance/test_reservations_for_trials.py::*",
    "tests/acceptance/test_start_up_warnings.py::*",
    "tests/deploy/test_compose.py::test_the_files_own_commands_*",
    "tests/acceptance/test_demo.py::*",
    "tests/acceptance/test_docs.py::test_every_command_*",
    "tests/acceptance/test_docs.py::test_how_to_*",
    "tests/acceptance/test_thread_limits.py::*",
    "tests/acceptance/test_up.py::*",
    "tests/acceptance/test_wheel.py::*",
    "tests/flower/test_access.py::*",
    "tests/flower/test_page.py::*",
    "tests/flower/test_scale.py::*",
    "tests/acceptance/test_memory.py::*",
    "tests/acceptance/test_sharing.py::*",
    "tests/promises/test_migration.py::test_a_new_*",
    "tests/promises/test_stored_services.py::*",
    "tests/setups/test_lookups.py::*",
    "tests/processes/test_descendants.py::test_a_delegated_*",
    "tests/processes/test_descendants.py::test_a_threads_*",
    "tests/processes/test_descendants.py::test_subprocesses_die_*",
    "tests/processes/test_gpus.py::*",
    "tests/processes/test_kept_memory.py::*",
    "tests/setups/test_connections.py::*",
    "tests/setups/test_hidden_info.py::*",
    "tests/setups/test_logins.py::*",
    # They make thousands of calls to the ledger.
    "tests/ledger/test_machine.py::test_no_order_*",
    "tests/ledger/test_machine.py::test_a_stream_*",
    "tests/ledger/test_shares.py::test_long_prompts_that_wait_*",
    "tests/ledger/test_shares_apart.py::test_the_use_of_what_nobody_*",
    "tests/ledger/test_unique.py::test_no_merged_call_*",
    "tests/ledger/test_unique.py::test_no_script_does_more_*",
    # They repeat other tests under other conditions.
    "tests/ledger/test_machine.py::test_a_tour_*in small steps*",
    "tests/ledger/test_machine.py::test_the_machine_notices_*",
    "tests/failures/test_portability.py::*",
    "tests/promises/test_repair.py::*_one_key*",
    "tests/twins/test_async.py::*",
    "tests/twins/test_threads.py::*",
)
OWN_TARGET = {"chaos", "gpu", "manifests", "scale", "servers", "slurm", "torch"}


def pytest_itemcollected(item):
    has_a_target = OWN_TARGET & {mark.name for mark in item.iter_markers()}
    if not has_a_target and any(fnmatchcase(item.nodeid, pattern) for pattern in SLOW):
        item.add_marker("slow")


@pytest.fixture(autouse=True, scope="module")
def own_environment():
    """Celery's variables outrank an app's settings, so none may pass from one file to the next."""
    with patch.dict(os.environ):
        yield
