# This image runs rdbtool and aoftool as an init container or a cron job. See docs/guides/containers.md.
# The library for the parity of backups has no wheels for later Pythons.
ARG PYTHON=3.12

FROM python:${PYTHON} AS build
COPY . /source
RUN python -m venv /opt/rdbkit && /opt/rdbkit/bin/pip install --no-cache-dir /source

FROM python:${PYTHON}-slim
COPY --from=build /opt/rdbkit /opt/rdbkit
ENV PATH=/opt/rdbkit/bin:$PATH
# The official Redis and Valkey images run as this user, so it owns their data directories.
USER 999:999
WORKDIR /data
CMD ["rdbtool", "--help"]
