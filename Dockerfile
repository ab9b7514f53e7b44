# imagelint's own image. BASE needs python3 3.11 or later, with venv.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
COPY pyproject.toml README.md /src/
COPY policies /src/policies
COPY imagelint /src/imagelint
RUN python3 -m venv /opt/imagelint && /opt/imagelint/bin/pip install --no-cache-dir /src

FROM ${BASE}
COPY --from=build /opt/imagelint /opt/imagelint
RUN ln -s /opt/imagelint/bin/imagelint /usr/local/bin/imagelint
ENTRYPOINT ["imagelint"]
CMD ["--help"]
