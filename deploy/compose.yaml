# One job on a Dask cluster of two workers. See docs/deployment.md.
name: crawler

x-crawler: &crawler
  image: crawler:dask
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Whoever reaches the scheduler can run code on the workers, so its port is not published.
  scheduler:
    <<: *crawler
    entrypoint: [dask, scheduler, --no-dashboard]
    restart: unless-stopped
    healthcheck:
      test: [CMD, python3, -c, "import socket; socket.create_connection(('localhost', 8786))"]
      interval: 5s
      start_period: 30s

  worker:
    <<: *crawler
    entrypoint: [dask, worker, "tcp://scheduler:8786", --no-dashboard]
    restart: unless-stopped
    depends_on:
      scheduler: { condition: service_healthy }
    deploy:
      replicas: 2
      resources:
        limits: { cpus: "1", memory: 1G }

  job:
    <<: *crawler
    # "on-failure" would also restart after exit 1, which would request every term again, and after exit 2.
    restart: "no"
    user: ${JOB_USER:-10001:10001}
    depends_on: [worker]
    environment:
      CRAWLER_INPUT: terms.txt
      CRAWLER_OUTPUT: counts.txt
      CRAWLER_URL: ${SEARCH_URL:?set SEARCH_URL to the URL template of the service}
      CRAWLER_SCHEDULER: tcp://scheduler:8786
      CRAWLER_CONSOLE: 0.0.0.0:8080
      CRAWLER_REPORT: report.html
      CRAWLER_LOG_FORMAT: json
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["${JOB_FOLDER:?set JOB_FOLDER to the directory that holds terms.txt}:/data"]
