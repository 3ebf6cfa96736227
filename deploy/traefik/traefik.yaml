# Traefik 3. What it routes, and where to, is in dynamic/.
global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  plain:
    address: ":80"
    http:
      redirections:
        entryPoint: {to: secure, scheme: https}
  secure:
    address: ":443"
    asDefault: true
    transport:
      respondingTimeouts:
        readTimeout: 1h  # for a whole upload. Answers have no limit, since a model may take long to load
      lifeCycle:
        graceTimeOut: 30s

providers:
  file:
    directory: /etc/moorage/traefik/dynamic
    watch: true

# It asks for nothing until dynamic/domains.yaml lists a domain under $issued.
certificatesResolvers:
  acme:
    acme:
      storage: /var/lib/moorage-proxy/acme.json
      tlsChallenge: {}

log:
  level: WARN
  format: json
