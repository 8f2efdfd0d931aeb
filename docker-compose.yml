# Servers for development and tests. CONTRIBUTING.md has the URLs.
name: postrider

x-health: &health
  interval: 2s
  timeout: 10s
  retries: 60

services:
  rabbitmq:
    image: rabbitmq:4.2-management
    environment:
      RABBITMQ_DEFAULT_USER: postrider
      RABBITMQ_DEFAULT_PASS: postrider
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    healthcheck:
      <<: *health
      # Run as root, the first check could create a cookie that the server cannot read.
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, -q, check_port_connectivity]

  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes"]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: postrider
      POSTGRES_PASSWORD: postrider
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postrider]

  mysql:
    image: mysql:8.4
    environment:
      MYSQL_DATABASE: postrider
      MYSQL_USER: postrider
      MYSQL_PASSWORD: postrider
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
    ports: ["127.0.0.1:3306:3306"]
    healthcheck:
      <<: *health
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --user=postrider, --password=postrider]
