"""For Airflow's DAG folder: a DAG for each batch of the project."""

import loadbook

globals().update(
    loadbook.airflow.dags("/srv/music", env="prod", python="/srv/music/.venv/bin/python")
)
