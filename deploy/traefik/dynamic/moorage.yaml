# A Go template, which Traefik fills in from proxy.env.
{{ $domain := env "MOORAGE_DOMAIN" }}
{{ $gateway := env "MOORAGE_GATEWAY_DOMAIN" | default $domain }}
{{ $hub := env "MOORAGE_HUB_DOMAIN" }}
{{ $certs := env "MOORAGE_CERTS" }}
http:
  routers:
    # Every host that no other router takes: the operator's, tenants' and their custom domains.
    # Moorage refuses those that it doesn't know.
    web:
      rule: "PathPrefix(`/`)"
      priority: 10
      service: web
      middlewares: [another]
      tls: {}
    gateway:
      rule: "Host(`{{ $gateway }}`) && (PathPrefix(`/v1/`) || PathPrefix(`/services/`))"
      priority: 20
      service: gateway
      middlewares: [another]
      tls: {}
    {{ if $hub }}
    hub:
      rule: 'Host(`{{ $hub }}`) || HostRegexp(`^[^.]+\.{{ regexQuoteMeta $hub }}$`)'
      priority: 30
      service: hub
      tls: {}
    {{ end }}

  middlewares:
    # Only a request that never reached a server is sent to another, so none runs twice.
    another:
      retry: {attempts: 3}

  serversTransports:
    moorage:
      maxIdleConnsPerHost: 1024
      forwardingTimeouts:
        dialTimeout: 3s
        idleConnTimeout: 90s  # Moorage's servers close theirs after 100 s

  services:
    {{ range $name, $places := dict "web" (env "MOORAGE_WEBS") "gateway" (env "MOORAGE_GATEWAYS") }}
    {{ $name }}:
      loadBalancer:
        serversTransport: moorage
        # A server that is stopping fails this for its --notice, which has to be longer than the interval.
        healthCheck: {path: /readyz, interval: 1s, timeout: 5s}
        servers:
          {{ range splitList "," $places }}
          - url: "http://{{ trim . }}"
          {{ end }}
    {{ end }}
    {{ if $hub }}
    hub:
      loadBalancer:
        servers:
          - url: "http://{{ env "MOORAGE_HUB" }}"
    {{ end }}

tls:
  stores:
    default:
      defaultCertificate: {certFile: "{{ $certs }}/moorage.crt", keyFile: "{{ $certs }}/moorage.key"}
  {{ if $hub }}
  certificates:
    - {certFile: "{{ $certs }}/hub.crt", keyFile: "{{ $certs }}/hub.key"}
  {{ end }}
