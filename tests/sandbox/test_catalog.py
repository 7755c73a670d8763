from warm_and_run_engines.sandbox.catalog import Catalog


def test_relations_are_remembered():
    """Creates, renames and drops are followed; temporary relations and comments are not."""
    catalog = Catalog()
    catalog.run("/* drop table x */ create or replace transient\n table D.S.tmp as select 1")
    catalog.run("create view `d`.`s`.`gone` as select 1; create or replace temporary view d.s.t as select 1")
    catalog.run('alter table "D"."S"."TMP" rename to d.s.orders; drop view if exists d.s.gone')
    assert catalog.relations_in("D.S") == {"orders": "table"}


def test_only_named_tests_fail():
    """A dbt test finds a failure only if it was told to."""
    catalog = Catalog()
    catalog.failing_tests.add("unique_id")
    sql = "/* {} */ select count(*) as failures from (select 1) dbt_internal_test"
    assert [catalog.run(sql.format(name)).rows[0][0] for name in ("unique_id", "not_null_id")] == [1, 0]
