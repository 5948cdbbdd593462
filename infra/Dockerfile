# One image for every role, so that drivers and workers run the same code.
# From the repository's root: docker build --file infra/Dockerfile --tag knc-dask .
FROM python:3.12-slim AS build
RUN pip install --no-cache-dir uv==0.14.0
COPY . /source
RUN uv venv /opt/knc \
    && uv pip install --python /opt/knc/bin/python --no-cache --compile-bytecode \
        --constraint /source/constraints.txt "/source[s3,delta,iceberg,dashboard]"

FROM python:3.12-slim
COPY --from=build /opt/knc /opt/knc
RUN useradd --uid 1000 --create-home knc \
    && install --directory --owner knc --group knc /home/knc/.prefect
# The install is read-only to this user, so whatever is written goes under its home. Kernels are
# compiled on first use and not at build time, because they are made for the CPU that runs them.
ENV PATH=/opt/knc/bin:$PATH \
    NUMBA_CACHE_DIR=/home/knc/.cache/numba \
    PREFECT_UI_STATIC_DIRECTORY=/home/knc/.cache/prefect-ui \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    DO_NOT_TRACK=1
USER 1000:1000
WORKDIR /home/knc
CMD ["knc", "--help"]
