# The images hold only the files that the lists in image/ name, and the shared libraries that those load.
# docs/releases.md describes them. The last stage, `agent`, is the default.
ARG BASE=docker.io/library/python:3.15-slim-trixie

# A whole Debian with what the agent needs at run time.
FROM ${BASE} AS debian
# Debian's binding is plain Python. It is unpacked, not installed: the package would bring a second interpreter.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates iptables netbase nftables tzdata \
    && cd /tmp && apt-get download python3-nftables && dpkg -x python3-nftables_*.deb /
# The root is read-only, so Python cannot cache bytecode later.
RUN python3 -m compileall -q -f -j0 --invalidation-mode unchecked-hash \
    -x '/(test|idlelib|tkinter|turtledemo|pydoc_data|site-packages)/' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" /usr/lib/python3/dist-packages

# The agent's Python libraries. python-iptables has no wheel, and needs a compiler.
FROM debian AS libraries
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
COPY requirements/image.txt /source/
# The agent takes only credentials from the kubernetes package. Its generated classes, which it imports when they are
# first used, would be half of the image.
RUN python3 -m venv --without-pip /opt/nodegate \
    && python3 -m pip --python /opt/nodegate install --no-cache-dir --no-compile --no-deps -r /source/image.txt \
    && cd /opt/nodegate/lib/python3*/site-packages/kubernetes \
    && rm -r aio && find client/api client/models -name '*.py' ! -name __init__.py -delete \
    && python3 -m compileall -q -j0 --invalidation-mode unchecked-hash /opt/nodegate

# nodegate itself is a layer of its own, so that a change to it rebuilds nothing else.
FROM libraries AS package
COPY pyproject.toml README.md /source/
COPY agent /source/agent
COPY dataplane /source/dataplane
COPY bpf /source/bpf
COPY examples /source/examples
RUN python3 -m pip --python /opt/nodegate install --no-cache-dir --no-compile --no-deps --root /package /source \
    && python3 -m compileall -q -j0 --invalidation-mode unchecked-hash -s /package -p / /package

FROM libraries AS agent-files
COPY image /image
RUN python3 /image/collect.py /collected /image/agent.txt

FROM libraries AS fast-path-files
# The binding and the headers are unpacked, not installed: they would bring a second interpreter, and a second gcc.
RUN apt-get update && apt-get install -y --no-install-recommends libbpfcc \
    && own=$(apt-cache depends "linux-headers-$(dpkg --print-architecture)" | awk '/Depends: linux-headers/ {print $2}') \
    && mkdir /tmp/packages && cd /tmp/packages && apt-get download python3-bpfcc "$own" "${own%-*}-common" \
    && for package in *.deb; do dpkg -x "$package" /; done
COPY image /image
RUN python3 /image/collect.py /collected /image/agent.txt /image/fast-path.txt

FROM scratch AS settings
ENV PATH=/opt/nodegate/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt \
    NODEGATE_HOST_ROOT=/host
ENTRYPOINT ["nodegate"]
CMD ["agent"]

FROM settings AS fast-path
COPY --from=fast-path-files /collected /
COPY --from=package /package /

FROM settings AS agent
COPY --from=agent-files /collected /
COPY --from=package /package /

FROM agent AS klipper
ENTRYPOINT ["nodegate", "klipper"]
CMD []

FROM agent
