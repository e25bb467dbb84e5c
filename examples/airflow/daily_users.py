"""An Airflow 3 DAG: sketch yesterday's events, then publish the monthly users.

It needs apache-airflow-providers-apache-spark, a connection `spark_default`, and two variables:
`rds_spark_home`, a checkout of this project, and `lake`, the folder that holds the table `events`.
The cluster must have Delta, as in conf/cluster.properties.
UNTRIED in Airflow. The tests run its steps for two nights on a local Spark.
"""

from datetime import datetime, timezone

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG, chain

# Each run replaces its own day and no other, so a retry or a backfill is safe.
# A day without events fails its run. Where such days are normal, add --allow-empty.
STEPS = {
    "sketch": [
        "--input={{ var.value.lake }}/events",
        "--where=to_date(time) = '{{ macros.ds_add(ds, -1) }}'",
        "--kind=minhash",
        "--column=user",
        "--by=to_date(time) AS day",
        "--output={{ var.value.lake }}/daily_users",
        "--replace-where=day = '{{ macros.ds_add(ds, -1) }}'",
    ],
    "query": [
        "--input={{ var.value.lake }}/daily_users",
        "--by=trunc(day, 'month') AS month",
        "--output={{ var.value.lake }}/monthly_users",
        "--overwrite",
    ],
}

with DAG(
    "daily_users",
    schedule="30 2 * * *",
    start_date=datetime(2026, 1, 1, tzinfo=timezone.utc),
    catchup=False,
    max_active_runs=1,  # Delta would fail one of two writes at once
    default_args={"retries": 2},
):
    tasks = [
        SparkSubmitOperator(
            task_id=job,
            application="{{ var.value.rds_spark_home }}/jobs/" + job + ".py",
            application_args=[*flags, "--json"],
        )
        for job, flags in STEPS.items()
    ]
    chain(*tasks)
