# Moorage on one host. deploy/configure writes the settings: see docs/installing.md.
name: moorage

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

x-moorage: &moorage
  <<: *confined
  image: moorage:${MOORAGE_VERSION:-local}
  pull_policy: never
  init: true
  env_file: ["${MOORAGE_CONFIG:-/etc/moorage}/moorage.env"]
  networks: [front, stores]

x-web: &web
  <<: *moorage
  command: serve web --host 0.0.0.0 --port 8000 --notice 3 --drain 300
  stop_grace_period: 330s
  healthcheck: &ready
    test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8000/readyz"]
    interval: 5s
    timeout: 5s
    start_period: 60s

x-gateway: &gateway
  <<: *web
  command: serve gateway --host 0.0.0.0 --port 8001 --notice 3 --drain 300
  env_file:
    - ${MOORAGE_CONFIG:-/etc/moorage}/moorage.env
    - ${MOORAGE_CONFIG:-/etc/moorage}/gateway.env
  ulimits: {nofile: 65536}
  healthcheck:
    <<: *ready
    test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8001/readyz"]

x-beat: &beat
  <<: *moorage
  command: serve beat
  environment: {MOORAGE_ALIVE_FILE: /tmp/alive}
  healthcheck:
    test: [CMD, moorage, doctor, --alive]
    interval: 30s
    timeout: 20s
    start_period: 60s

x-worker: &worker
  <<: *beat
  command: serve worker
  stop_grace_period: 90s
  volumes: [exports:/var/lib/moorage]

services:
  traefik:
    <<: *confined
    image: traefik:v3.7
    command: --configFile=/etc/moorage/traefik/traefik.yaml
    cap_add: [NET_BIND_SERVICE]
    env_file: ["${MOORAGE_CONFIG:-/etc/moorage}/proxy.env"]
    stop_grace_period: 40s
    ports: ["80:80", "443:443"]
    volumes:
      - ${MOORAGE_CONFIG:-/etc/moorage}/traefik:/etc/moorage/traefik:ro
      - ${MOORAGE_CONFIG:-/etc/moorage}/certs:/etc/moorage/certs:ro
      - acme:/var/lib/moorage-proxy
    networks:
      front: {ipv4_address: 172.30.80.2}  # FORWARDED_ALLOW_IPS

  # Each has a name of its own, so that they can be restarted one at a time.
  web-1: *web
  web-2: *web
  gateway-1: *gateway
  gateway-2: *gateway
  worker-1: *worker
  worker-2: *worker
  beat-1: *beat
  beat-2: *beat

  # The only one that is given clusters' and BMCs' secrets.
  sites:
    <<: *beat
    command: serve sites
    environment: {MOORAGE_SECRETS_DIR: /etc/moorage/secrets, MOORAGE_ALIVE_FILE: /tmp/alive}
    stop_grace_period: 90s
    volumes: ["${MOORAGE_CONFIG:-/etc/moorage}/secrets:/etc/moorage/secrets:ro"]
    networks:
      front: {ipv4_address: 172.30.80.3}  # an access file's tunnel_host
      stores: {}

  # For one command: docker compose run --rm cli manage migrate
  cli:
    <<: *moorage
    profiles: [cli]
    build: {context: .., dockerfile: deploy/Dockerfile, target: moorage}
    restart: "no"
    volumes: [exports:/var/lib/moorage]  # the doctor checks it

  hub:
    <<: *moorage
    profiles: [notebooks]
    command: serve hub --host 0.0.0.0 --port 8002 --dir /var/lib/moorage-hub
    env_file: ["${MOORAGE_CONFIG:-/etc/moorage}/hub.env"]
    volumes: [hub:/var/lib/moorage-hub]
    networks: [front]

  # One of each. For a standby and Sentinels, leave this profile out, and run them on other hosts.
  postgres:
    profiles: [stores]
    image: postgres:17
    restart: unless-stopped
    logging: {driver: local}
    env_file: ["${MOORAGE_CONFIG:-/etc/moorage}/postgres.env"]
    shm_size: 1gb
    stop_grace_period: 2m
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./postgres/create.sql:/docker-entrypoint-initdb.d/create.sql:ro
    networks: [stores]
    healthcheck: {test: [CMD, pg_isready, --host, 127.0.0.1], interval: 5s, start_period: 60s}

  redis:
    profiles: [stores]
    image: redis:7.4
    restart: unless-stopped
    logging: {driver: local}
    user: redis
    # On standard input, so that the list of processes doesn't show the password.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        requirepass $$REDIS_PASSWORD
        appendonly yes
        save ""
        maxmemory-policy noeviction
        END
    env_file: ["${MOORAGE_CONFIG:-/etc/moorage}/redis.env"]
    volumes: [redis:/data]
    networks: [stores]

networks:
  front:
    ipam:
      config: [{subnet: 172.30.80.0/24, ip_range: 172.30.80.128/25}]
  stores:
    internal: true

volumes:
  acme:
  exports:
  hub:
  postgres:
  redis:
