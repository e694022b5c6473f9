# One machine, no GPU: docker compose -f deploy/compose.yaml up --build
# There is no TLS or authentication, so every port is published on loopback only.
name: endoserve
services:
  orchestrator:
    build: {context: .., dockerfile: deploy/Dockerfile, target: orchestrator}
    environment:
      ENDOSERVE_HOST: 0.0.0.0
      ENDOSERVE_ALLOW_INSECURE: "true"
      ENDOSERVE_BACKEND: triton
      ENDOSERVE_BACKEND_ADDRESS: triton:8001
      ENDOSERVE_BACKEND_ALLOW_INSECURE: "true"
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]
    networks: [default, models]
    read_only: true
    volumes: [/tmp]
    stop_grace_period: 25s
    depends_on: [triton]
  triton:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: triton
      args: {PRECISION: fp32}
    command: [tritonserver, --model-repository=/models/profiles/realtime, --allow-http=false]
    networks: [models]
  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/targets.yaml:/etc/prometheus/targets.yaml:ro
      - ../helm/endoserve/files/rules.yaml:/etc/prometheus/rules.yaml:ro
  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/endoserve.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ../helm/endoserve/files/dashboard.json:/etc/grafana/endoserve.json:ro
networks:
  models: {internal: true}
