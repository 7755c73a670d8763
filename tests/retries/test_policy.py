import pytest

from warm_and_run.settings.load import load


def policy(top=None, warehouse=None, read=None, kind="read", **more):
    table = {"engine": "bigquery", "retry": warehouse, "entities": {"Public.Orders": {"read": read}}}
    return load({"retry": top, "warehouses": {"bq": table}, **more}).policy("bq", "public.orders", kind)


def waits(policy):
    return [policy.delay(retry) for retry in range(1, policy.max_attempts)]


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ({}, [60, 120]),
        ({"kind": "extract"}, [20, 120]),
        ({"top": {"max_attempts": 5}}, [60, 120, 120, 120]),
        ({"top": {"delays": ["1s", "2s", "3s"]}}, [1, 2, 3]),
        ({"top": {"max_delay": "1m"}}, [1, 2]),
        ({"top": {"max_attempts": 8}, "warehouse": {"base_delay": "2s"}}, [2, 4, 8, 16, 30, 30, 30]),
        ({"top": {"base_delay": "5s"}, "warehouse": {"delays": ["7s"]}}, [7]),
        ({"top": {"base_delay": "5s"}, "warehouse": {"delays": ["7s"]}, "read": {"max_delay": "8s"}}, [5, 8]),
        ({"warehouse": {"delays": ["7s"]}, "read": {"max_attempts": 4}}, [7, 7, 7]),
        ({"read": {"max_attempts": 4}, "kind": "write"}, [60, 120]),
        ({"top": {"delays": ["1s"]}, "warehouse": {"max_attempts": 9}, "kind": "extract"}, [20, 120]),
        ({"read": {"max_attempts": 4}, "kind": "extract"}, [20, 120, 120]),
        ({"read": {"max_attempts": 4}, "no_retry": True}, []),
    ],
)
def test_the_cascade(levels, expected):
    """Fields merge one by one, and the most specific level that names a form picks it."""
    assert waits(policy(**levels)) == expected


def test_jitter_is_a_quarter_either_way_and_only_on_backoff():
    """Listed delays are exact."""
    backoff = policy({"base_delay": "4s", "max_attempts": 1000})
    assert [backoff.delay(1, 0), backoff.delay(1, 1), backoff.delay(999, 1), policy().delay(1, 0)] == [
        3,
        5,
        37.5,
        60,
    ]


def test_each_field_knows_its_source():
    """`plan` can say where each value was written."""
    assert policy({"max_delay": "1m"}, read={"max_attempts": 4}).sources == {
        "max_attempts": 'warehouses.bq.entities."Public.Orders".read',
        "base_delay": "built-in",
        "max_delay": "retry",
    }
