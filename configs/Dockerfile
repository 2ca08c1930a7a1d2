# A node in a container. This file has not been run.
#   docker build --file configs/Dockerfile --tag meshd .
#   docker run --detach --network host --volume meshd:/var/lib/meshd --env MESH_JOIN meshd
FROM rust:1.95-bookworm AS build
COPY . /source
RUN /source/scripts/deb --out /packages

FROM debian:bookworm-slim
RUN --mount=from=build,source=/packages,target=/packages \
    apt-get update \
    && apt-get install --yes --no-install-recommends /packages/meshd_*.deb ca-certificates opencv-data python3 tini \
    && rm -rf /var/lib/apt/lists/* \
    && usermod --uid 7400 meshd \
    && install -d --owner meshd --group meshd --mode 700 /var/lib/meshd
USER 7400
ENV MESH_DIR=/var/lib/meshd
VOLUME /var/lib/meshd
EXPOSE 7400 7401
ENTRYPOINT ["tini", "--", "meshd"]
