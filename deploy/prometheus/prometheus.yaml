global: {scrape_interval: 10s, evaluation_interval: 10s}
rule_files: [targets.yaml, rules.yaml]
scrape_configs:
  - job_name: endoserve
    static_configs:
      - targets: ["orchestrator:8080"]
