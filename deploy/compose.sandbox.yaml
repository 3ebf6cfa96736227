# docker compose -f deploy/compose.sandbox.yaml up --build
name: moorage-sandbox

services:
  sandbox:
    build: {context: .., dockerfile: deploy/Dockerfile, target: sandbox}
    hostname: sandbox
    init: true
    stop_grace_period: 2m
    environment:
      MOORAGE_PUBLISHED_PORTS: 8400 8401 8426 8427
    ports:
      - 127.0.0.1:8400:8400  # the portals, the admin and the API
      - 127.0.0.1:8401:8401  # the gateway
      - 127.0.0.1:8426:8426  # notebooks
      - 127.0.0.1:8427:8427  # the OIDC provider
    volumes: [home:/home/moorage]

volumes:
  home:
