# From the top of the repository:
#   docker build -f cluster/kubernetes/Dockerfile -t elor-dask:0.3.0 .
FROM python:3.11-slim

COPY pyproject.toml README.md /src/
COPY elor_dask /src/elor_dask
RUN pip install --no-cache-dir "/src[s3]" && rm -r /src
COPY cluster/job.sh /usr/local/bin/job.sh

RUN useradd --create-home --uid 1000 elor
USER 1000
WORKDIR /home/elor
