# docker build -t neso .
# docker build -t mine --target baked --build-context models=./models .
#
# docs/install.md explains both. Any Debian or Ubuntu with Python 3.10 or later will do as the base.
ARG BASE=debian:trixie-slim

FROM --platform=$BUILDPLATFORM golang:1.26-trixie AS binary
RUN apt-get update && apt-get install --yes --no-install-recommends python3
ARG TARGETARCH
ARG VERSION=0.0.0-dev
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    python3 scripts/dist.py --version="$VERSION" --arch="$TARGETARCH" --tree=/out

FROM $BASE AS base
RUN apt-get update && \
    apt-get install --yes --no-install-recommends ca-certificates libgomp1 python3 python3-pip && \
    rm -rf /var/lib/apt/lists
# PyTorch asks for its user's name.
RUN echo 'neso:x:65532:65532::/tmp:/usr/sbin/nologin' >> /etc/passwd && echo 'neso:x:65532:' >> /etc/group
COPY --from=binary /out /usr/local
RUN ln -s neso /usr/local/bin/tritonserver && ln -s neso /usr/local/bin/serve && mkdir -p /models /opt/neso
ENV NESO_RUNTIME_DIR=/opt/neso/runtimes

# The compiler stays in this stage and the next.
FROM base AS runtimes
RUN apt-get update && apt-get install --yes --no-install-recommends g++ python3-dev
# A build for this machine's processor could crash on the one that runs the image.
ENV NESO_PORTABLE=true
# cpp is compiled only if the first stage has not left a build that this base can load.
ARG RUNTIMES="onnxruntime python"
RUN --mount=type=secret,id=pip,target=/etc/pip.conf \
    neso runtime install cpp $RUNTIMES && chmod -R a+rX /opt/neso

# --build-context replaces this.
FROM scratch AS models

FROM runtimes AS snapshots
ENV NESO_SNAPSHOT_DIR=/opt/neso/snapshots
COPY deploy/docker/bake.sh /bake.sh
COPY --from=models . /models
RUN --mount=type=secret,id=pip,target=/etc/pip.conf \
    /bake.sh /models && chmod -R a+rX /opt/neso /models

FROM base AS service
LABEL com.amazonaws.sagemaker.capabilities.multi-models=true \
      com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
# /tmp is the one place that is written to.
ENV HOME=/tmp NESO_HOST=0.0.0.0 NESO_OFFLINE=true
# GKE mounts the GPU driver there, and leaves it to the image to look. NVIDIA's
# own toolkit adds the parts that the image asks for.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
EXPOSE 8000 8001 8002 8080
USER 65532:65532
ENTRYPOINT ["neso"]
# Not a variable: a managed platform passes only `serve`, and has a repository of its own.
CMD ["serve", "--model-repository=/models"]

# Root owns the snapshots, so that any user may trust them.
FROM service AS baked
ENV NESO_SNAPSHOT_DIR=/opt/neso/snapshots
COPY --from=snapshots /opt/neso /opt/neso
COPY --from=snapshots /models /models

FROM service AS server
COPY --from=runtimes /opt/neso /opt/neso
