# A nightly Databricks job: fold the new events into daily sketches, then publish the monthly users.
#   export BUNDLE_VAR_schema=main.analytics BUNDLE_VAR_scratch=/Volumes/main/analytics/tmp
#   databricks bundle deploy && databricks bundle run nightly
# UNTRIED on Databricks. The tests run its tasks for two nights, on a local Spark that refuses checkpoints.
bundle:
  name: rds_spark_nightly

variables:
  schema:
    description: The catalog and schema of the table `events`, which has the columns time and user
  scratch:
    description: A volume that the job can write. Serverless compute holds each night's new rows there

artifacts:
  rds_spark:
    type: whl
    path: .
    build: python3 -m pip wheel --no-deps --wheel-dir dist ../..

resources:
  jobs:
    nightly:
      name: rds_spark nightly
      schedule:
        quartz_cron_expression: 0 30 2 * * ?
        timezone_id: UTC
      environments:  # serverless; on a cluster, give each task the wheel under `libraries`
        - environment_key: rds_spark
          spec:
            environment_version: "3"
            dependencies: [./dist/*.whl]
      tasks:
        - task_key: daily_sketches
          environment_key: rds_spark
          max_retries: 2  # safe: each row is folded in exactly once
          python_wheel_task:
            package_name: rds_spark
            entry_point: rds-spark
            parameters:
              - sketch
              - --input=table:${var.schema}.events
              - --output=table:${var.schema}.daily_users
              - --kind=minhash
              - --column=user
              - --by=to_date(time) AS day
              - --incremental
              - --scratch=${var.scratch}
              - --json
        - task_key: monthly_users
          depends_on:
            - task_key: daily_sketches
          environment_key: rds_spark
          python_wheel_task:
            package_name: rds_spark
            entry_point: rds-spark
            named_parameters:  # the other way to pass them
              job: query
              input: table:${var.schema}.daily_users
              by: trunc(day, 'month') AS month
              output: table:${var.schema}.monthly_users
              overwrite: "true"

targets:
  dev:  # the schedule is paused, and the workspace is that of your CLI profile
    mode: development
    default: true
