"""All that is particular to Prefect and Dask. Importing it turns Prefect's telemetry off.

subflows.py    a project as a flow, with a subflow for each job
tasks.py       a task for each step, and a flow run's log and summary
cluster.py     those tasks on Dask
parameters.py  the parameters of a pipeline's flow, and the project that a scheduled run gets
address.py     the server that the user has set, if any
client.py      a server for the length of one command
server.py      a server of our own, and `gridlake serve`
tether.py      child processes that end when we do
"""

import os

# Prefect reads these when it is imported. Nothing is to phone home.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120",
}.items():
    os.environ.setdefault(_name, _value)
