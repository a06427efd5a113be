# From the repository's root:
#   docker build --file deploy/Dockerfile --target edge --tag erc-stream:0.1.0-edge .
# The targets:
#   edge  the commands that run no model, such as gateway, dashboard, webhook, record and topics
#   cpu   every command, with torch's CPU build
#   gpu   every command, with torch's CUDA build; the default
FROM python:3.14-slim-trixie AS builder
RUN pip install --no-cache-dir uv==0.14.1 && uv venv /opt/erc-stream
ENV VIRTUAL_ENV=/opt/erc-stream UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
WORKDIR /source
# Dependencies are installed before the code is copied, so that their layer stays cached when the code changes.
COPY pyproject.toml ./

FROM builder AS edge-builder
# NumPy ships its test suite, which takes 18 MB. The base image has no libpq, so psycopg brings its own.
RUN uv pip install --group edge 'psycopg[binary]' && rm -r /opt/erc-stream/lib/python*/site-packages/numpy/*/tests
COPY . .
RUN uv pip install --no-deps .

FROM builder AS cpu-builder
RUN uv pip install --torch-backend cpu --requirement pyproject.toml
COPY . .
RUN uv pip install --no-deps .

FROM builder AS gpu-builder
RUN uv pip install --requirement pyproject.toml
COPY . .
RUN uv pip install --no-deps .

FROM python:3.14-slim-trixie AS runtime
RUN useradd --uid 10001 --create-home erc && install --directory --owner erc /cache
# The base models are downloaded into /cache on the first start.
ENV PATH=/opt/erc-stream/bin:$PATH XDG_CACHE_HOME=/cache
USER 10001
ENTRYPOINT ["erc-stream"]

FROM runtime AS edge
COPY --from=edge-builder /opt/erc-stream /opt/erc-stream
CMD ["--help"]

FROM runtime AS cpu
COPY --from=cpu-builder /opt/erc-stream /opt/erc-stream
CMD ["worker"]

FROM runtime AS gpu
COPY --from=gpu-builder /opt/erc-stream /opt/erc-stream
CMD ["worker"]
