# The service runs no kernels, so it goes without torch.
FROM python:3.12-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/kvet/bin:$PATH
WORKDIR /source
COPY pyproject.toml docker/requirements.py ./
RUN python -m venv /opt/kvet \
    && python requirements.py torch triton numpy nvidia-ml-py mcp > requirements.txt \
    && pip install -r requirements.txt
COPY . .
RUN pip install --no-deps .

FROM python:3.12-slim-bookworm
RUN useradd --create-home --uid 10001 kvet \
    && install -d -o kvet -g kvet -m 700 /var/lib/kvet /var/lib/kvet-token
COPY --from=build /opt/kvet /opt/kvet
ENV PATH=/opt/kvet/bin:$PATH KVET_DATA_DIR=/var/lib/kvet
USER 10001
EXPOSE 8000
CMD ["kvet", "serve", "--host", "0.0.0.0"]
