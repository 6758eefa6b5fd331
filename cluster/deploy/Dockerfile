# From the project's root:
#   docker build -f cluster/deploy/Dockerfile -t shoal:cpu .
#   docker build -f cluster/deploy/Dockerfile -t shoal:cuda --build-arg CUDA=1 .
# PyPI's torch brings its own CUDA libraries, so both start from the same image; the host supplies the driver.
FROM mambaorg/micromamba:2

USER root
# KubeRay's probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
USER $MAMBA_USER

ENV PATH=/opt/conda/bin:$PATH
COPY --chown=$MAMBA_USER environment.yml /tmp/environment.yml
RUN micromamba install --yes --name base --file /tmp/environment.yml && micromamba clean --all --yes

ARG CUDA=
RUN if [ -n "$CUDA" ]; then pip uninstall --yes torch && pip install --no-cache-dir torch; fi

COPY --chown=$MAMBA_USER . /tmp/shoal
RUN pip install --no-cache-dir /tmp/shoal && rm -rf /tmp/shoal

ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_GRAFANA_HOST=DISABLED \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /home/$MAMBA_USER
# With this file in its home, Ray asks no cloud's metadata service where it is.
RUN echo '{}' > ray_bootstrap_config.yaml
CMD ["shoal", "--help"]
