apiVersion: 1
providers:
  - name: Shoal
    folder: Shoal
    type: file
    options: {path: $SHOAL_DASHBOARDS}
