# A cluster of three nodes on one machine, built from this repository:
#
#   export LEVERET_CLUSTER_SECRET=$(openssl rand -hex 32) LEVERET_DEFAULT_PASS=secret
#   docker compose -f server/packaging/compose.yml up --wait
#
# The user is `app`. The nodes serve AMQP on 5672 to 5674, the management API on 15672 to 15674, and metrics on 15692 to 15694.
name: leveret

x-node: &node
  build:
    context: ../..
    dockerfile: server/packaging/Dockerfile
  restart: unless-stopped
  stop_grace_period: 1m
  environment:
    LEVERET_CLUSTER: 0.0.0.0:25672
    LEVERET_PEERS: node-1:25672,node-2:25672,node-3:25672
    LEVERET_CLUSTER_SECRET: ${LEVERET_CLUSTER_SECRET:?set it to a random secret, and keep that}
    LEVERET_DEFAULT_USER: app
    LEVERET_DEFAULT_PASS: ${LEVERET_DEFAULT_PASS:?set it to a password for the user app}
    # The default is meant for a broker that has the machine to itself.
    LEVERET_MEMORY_LIMIT: 20%

# A node's name and the address that it gives the others both follow its host name.
services:
  node-1:
    <<: *node
    hostname: node-1
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672", "127.0.0.1:15692:15692"]
    volumes: ["node-1:/var/lib/leveret"]

  node-2:
    <<: *node
    hostname: node-2
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672", "127.0.0.1:15693:15692"]
    volumes: ["node-2:/var/lib/leveret"]

  node-3:
    <<: *node
    hostname: node-3
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:15674:15672", "127.0.0.1:15694:15692"]
    volumes: ["node-3:/var/lib/leveret"]

volumes:
  node-1:
  node-2:
  node-3:
