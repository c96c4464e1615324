# raycap as a lasting Ray Serve application: `serve deploy infra/serve.yaml --address URL`.
# Every node needs RAYCAP_API_KEY, without which it refuses to start on this host.
http_options:
  host: 0.0.0.0
  port: 8000
  request_timeout_s: 60
applications:
  - name: raycap
    import_path: raycap.serve.deployment:application
    route_prefix: /
    args:
      model: models:/raycap@champion
      index: raycap
