# A nightly reduction and hourly scoring, on a work pool named "knc" whose workers have knc-dask.
#
#   export KNC_LAKE=s3://bucket KNC_LABEL=label KNC_SCHEDULER=tcp://scheduler:8786
#   prefect --no-prompt deploy --all --prefect-file infra/prefect.yaml
#
# Prefect stores parameters in plain text. Credentials belong in the workers' environment.
name: knc-dask

# The flows are installed with the package, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

deployments:
  - name: nightly
    entrypoint: knc_dask.flows.reduce_flow
    work_pool: { name: knc }
    schedules: [{ cron: "0 2 * * *", timezone: UTC }]
    concurrency_limit: { limit: 1, collision_strategy: CANCEL_NEW }
    parameters:
      data: "{{ $KNC_LAKE }}/train"
      label: "{{ $KNC_LABEL }}"
      model: "{{ $KNC_LAKE }}/model"
      gate: true
      keep_versions: 30
      scheduler: "{{ $KNC_SCHEDULER }}"
      scratch: "{{ $KNC_LAKE }}/scratch"

  - name: hourly
    entrypoint: knc_dask.flows.score_flow
    work_pool: { name: knc }
    schedules: [{ cron: "30 * * * *", timezone: UTC }]
    concurrency_limit: { limit: 1, collision_strategy: CANCEL_NEW }
    parameters:
      data: "{{ $KNC_LAKE }}/incoming"
      model: "{{ $KNC_LAKE }}/model"
      out: "{{ $KNC_LAKE }}/predictions"
      incremental: true
      scheduler: "{{ $KNC_SCHEDULER }}"
