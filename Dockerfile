FROM rust:1.95-slim-trixie AS build
# For OpenSSL and librdkafka, which are built from source.
RUN apt-get update && apt-get install -y --no-install-recommends g++ make perl pkg-config
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    CARGO_PROFILE_RELEASE_STRIP=true cargo build --release --locked --package stablepipe \
    && cp target/release/stablepipe /usr/local/bin/

FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/stablepipe stablepipe \
    && install -d -m 700 -o stablepipe -g stablepipe /var/lib/stablepipe
COPY --from=build /usr/local/bin/stablepipe /usr/local/bin/
COPY LICENSE /usr/share/doc/stablepipe/
# Numeric, so that Kubernetes can tell that it is not root.
USER 10001:10001
# The default data_dir is relative, and so lands in the volume.
WORKDIR /var/lib/stablepipe
VOLUME /var/lib/stablepipe
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=2m CMD ["stablepipe", "health"]
ENTRYPOINT ["stablepipe"]
CMD ["serve", "--config", "/etc/stablepipe/stablepipe.toml"]
