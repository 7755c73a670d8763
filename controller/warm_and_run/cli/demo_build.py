"""The demo's build: an ordinary script that uses the vendors' SDKs and knows nothing of warm-and-run."""

import json
import os
import sys
from typing import Any

import snowflake.connector
from databricks.sdk import WorkspaceClient
from databricks.sdk.config import Config


def build(transform: dict[str, Any], lake: dict[str, Any]) -> None:
    workspace = WorkspaceClient(config=Config(**lake["connection"], auth_type="pat", retry_timeout_seconds=1))
    with snowflake.connector.connect(
        **transform["connection"], warehouse=transform["warehouse"]
    ) as connection:
        cursor: Any = connection.cursor(snowflake.connector.DictCursor)
        seconds = cursor.execute("SHOW WAREHOUSES").fetchone()["auto_suspend"]
        minutes = workspace.warehouses.get(lake["warehouse"]).auto_stop_mins
        print(f"during: AUTO_SUSPEND = {seconds}, auto_stop_mins = {minutes}")
        cursor.execute("CREATE OR REPLACE TABLE customers AS SELECT * FROM raw_customers")
    print("build: customers built on Snowflake")
    statement = "CREATE OR REPLACE TABLE orders AS SELECT * FROM raw_orders"
    workspace.statement_execution.execute_statement(statement, lake["warehouse"])
    print("build: orders built on Databricks")


if __name__ == "__main__":
    warehouses = json.loads(os.environ["DEMO_WAREHOUSES"])
    try:
        build(warehouses["transform"], warehouses["lake"])
    except TimeoutError as error:  # how the SDK ends its own retries
        sys.exit(f"{type(error.__cause__).__name__}: {error.__cause__}")
