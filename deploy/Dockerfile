# The library and the example app. From the repository's root:
#   docker build -f deploy/Dockerfile -t celery-allot-example .
FROM python:3.11-slim

RUN useradd --uid 10001 --user-group allot && install -d -o allot -g allot /output

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY routing /src/routing
RUN pip install --no-cache-dir -c /src/constraints.txt /src hiredis

WORKDIR /srv
COPY app /srv/app

ENV APP_OUTPUT=/output PYTHONUNBUFFERED=1
USER 10001:10001
CMD ["celery", "-A", "app", "worker", "--loglevel=INFO"]
