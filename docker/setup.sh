#!/bin/sh
# Writes .env, with new secrets, beside compose.yaml. Usage: sh setup.sh sandbox|production
set -eu
cd "$(dirname "$0")"

case "${1:-}" in
    sandbox | production) ;;
    *) echo "Usage: sh $0 sandbox|production" >&2 && exit 2 ;;
esac
if [ -e .env ]; then
    echo "$PWD/.env is left as it is: its record key is the only way to read the database made with it." >&2
    exit 1
fi

secret() {
    value=$(od -An -v -N32 -tx1 /dev/urandom | tr -d ' \n')
    [ ${#value} -eq 64 ] && echo "$1=$value"
}

settings=$(
    set -e
    secret CHARTSIDE_RECORD_KEY
    secret CHARTSIDE_METRICS_TOKEN
    secret POSTGRES_PASSWORD
    secret REDIS_PASSWORD
    if [ "$1" = sandbox ]; then
        secret DEMO_API_KEY
        printf '%s\n' COMPOSE_PROJECT_NAME=chartside-sandbox COMPOSE_PROFILES=sandbox SITE_DIR=./sandbox
    else
        printf '%s\n' COMPOSE_PROJECT_NAME=chartside SITE_DIR=./site
    fi
)
# The containers' user must be able to read the settings, whatever the umask was at checkout.
[ "$1" = production ] || chmod -R a+rX sandbox
chmod -R a+rX prometheus
umask 077
echo "$settings" >.env
echo "Wrote $PWD/.env."
