def test_wake_idle_and_bill(sandbox, clock):
    """A warehouse wakes, idles out and is billed by the clock, however seldom anyone looks."""
    lake = sandbox.databricks.add("abc", wake=240, auto_stop=10)
    lake.start()
    assert (lake.state, lake.ready_at) == ("starting", 240)
    clock.time = 839
    assert lake.state == "running"
    clock.time = 5000
    assert (lake.state, lake.billed_seconds, lake.starts) == ("stopped", 600, 1)


def test_query_blocks_auto_stop(sandbox, clock):
    """The idle timer starts only when the last query ends."""
    warehouse = sandbox.snowflake.add("WH", auto_stop=60)
    with warehouse.query():
        clock.time = 1000
    clock.time = 1059
    assert warehouse.state == "running"
    clock.time = 1060
    assert warehouse.state == "stopped"


def test_changing_the_timeout(sandbox, clock):
    """A raise that comes too late revives nothing, and a lower value counts idle time already spent."""
    late = sandbox.snowflake.add("LATE", auto_stop=60, running=True)
    lowered = sandbox.snowflake.add("LOWERED", auto_stop=3601, running=True)
    clock.time = 100
    late.auto_stop, lowered.auto_stop = 3601, 60
    assert (late.state, late.billed_seconds) == ("stopped", 60)
    assert (lowered.state, lowered.billed_seconds) == ("stopped", 100)


def test_stopping(sandbox, clock):
    """A start during a slow stop waits for it, and Snowflake bills a minute for even a short run."""
    warehouse = sandbox.snowflake.add("WH", wake=2, running=True)
    warehouse.stop_delay = 5
    warehouse.stop()
    assert (warehouse.state, warehouse.billed_seconds) == ("stopping", 60)
    warehouse.start()
    assert warehouse.ready_at == 7
