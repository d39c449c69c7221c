apiVersion: 1

providers:
  - name: blockhaul
    type: file
    options:
      path: /etc/grafana/dashboards
