# Certificates for tenants' custom domains. Add quoted names after `list`, with spaces between.
# Traefik reads this again as soon as it is saved.

# Those whose NAME.crt and NAME.key you have put in the certs folder:
{{ $given := list }}

# Those for which Traefik gets a certificate by ACME, and renews it:
{{ $issued := list }}

{{ if $given }}
tls:
  certificates:
    {{ range $given }}
    - {certFile: "{{ env "MOORAGE_CERTS" }}/{{ . }}.crt", keyFile: "{{ env "MOORAGE_CERTS" }}/{{ . }}.key"}
    {{ end }}
{{ end }}
{{ if $issued }}
http:
  routers:
    {{ range $issued }}
    domain-{{ replace "." "_" . }}:
      rule: "Host(`{{ . }}`)"
      priority: 11
      service: web
      middlewares: [another]
      tls: {certResolver: acme}
    {{ end }}
{{ end }}
