apiVersion: 1
providers:
  - name: stablepipe
    type: file
    options: { path: /etc/grafana/dashboards }
