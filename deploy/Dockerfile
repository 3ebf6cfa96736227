# From the repository's root: docker build -f deploy/Dockerfile --target moorage .
FROM debian:13-slim AS base
ARG DEBIAN_FRONTEND=noninteractive
# Site workers run ssh and ipmitool, and backups PostgreSQL's client.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates curl ipmitool openssh-client postgresql-client python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --shell /bin/bash moorage \
    && install -d -o moorage -g moorage /var/lib/moorage /var/lib/moorage-hub
ENV PATH=/opt/moorage/bin:$PATH LANG=C.UTF-8 PYTHONUNBUFFERED=1

FROM base AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
COPY . /source
WORKDIR /source
RUN python3 -m venv /opt/moorage \
    && /opt/moorage/bin/pip install --no-cache-dir -c constraints.txt '.[deploy,notebooks]'

FROM build AS build-sandbox
RUN /opt/moorage/bin/pip install --no-cache-dir -c constraints.txt '.[sandbox]'

# A whole site with Slurm in one container, for trying Moorage on macOS and Windows.
FROM base AS sandbox
RUN mkdir -p /etc/postgresql-common/createcluster.d \
    && echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/moorage.conf \
    && apt-get update \
    && apt-get install -y --no-install-recommends \
        jq libnss-wrapper mariadb-server munge postgresql redis-server slurm-client slurmctld slurmd slurmdbd socat \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build-sandbox /opt/moorage /opt/moorage
COPY --chmod=755 deploy/sandbox /usr/local/bin/moorage-sandbox
USER moorage
WORKDIR /home/moorage
ENTRYPOINT ["moorage-sandbox"]

FROM base AS moorage
COPY --from=build /opt/moorage /opt/moorage
USER 10001:10001
ENV HOME=/tmp
ENTRYPOINT ["moorage"]
