#!/usr/bin/env bash
# Make a private authority and a certificate for each role: make-certificates.sh FOLDER
# Then, on every host: source FOLDER/env.sh, and use tls:// addresses.
set -euo pipefail
umask 077
mkdir "${1:?Give a new folder for the certificates}"
cd "$1"

new_key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes)
openssl req -x509 "${new_key[@]}" -days 365 -subj "/CN=elor cluster authority" \
    -addext "keyUsage=critical,keyCertSign" -keyout ca.key -out ca.pem
cat >env.sh <<END
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE="$PWD/ca.pem"
END

for role in SCHEDULER WORKER CLIENT; do
    name=$(echo "$role" | tr '[:upper:]' '[:lower:]')
    openssl req -new "${new_key[@]}" -subj "/CN=elor $name" -keyout "$name.key" |
        openssl x509 -req -CA ca.pem -CAkey ca.key -CAcreateserial -days 365 -out "$name.pem" \
            -extfile <(echo "authorityKeyIdentifier=keyid")
    cat >>env.sh <<END
export DASK_DISTRIBUTED__COMM__TLS__${role}__CERT="$PWD/$name.pem"
export DASK_DISTRIBUTED__COMM__TLS__${role}__KEY="$PWD/$name.key"
END
done
rm ca.key  # so that no further certificate can ever be issued
