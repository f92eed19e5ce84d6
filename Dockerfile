# PyPI's torch brings its own CUDA libraries, so this image uses a GPU under `docker run --gpus all`, and the CPU without.
FROM python:3.12-slim-bookworm

# Debian drops superseded versions, so pinned ones would stop the build within months.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libegl1 libgl1 libgomp1 libusb-1.0-0 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 firstrun \
    && install --directory --owner firstrun --group firstrun /home/firstrun/.cache

COPY pyproject.toml README.md /opt/firstrun/
COPY configs /opt/firstrun/configs
COPY models /opt/firstrun/models
COPY src /opt/firstrun/src
RUN pip install --no-cache-dir /opt/firstrun

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /home/firstrun
ENTRYPOINT ["firstrun"]
CMD ["--help"]
