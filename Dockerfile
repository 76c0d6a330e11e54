ARG BASE=docker.io/library/python:3.15-slim-trixie

FROM ${BASE} AS runtime
# Debian's binding is plain Python. It is unpacked, not installed: the package would bring a second interpreter.
RUN apt-get update && apt-get install -y --no-install-recommends nftables iptables \
    && cd /tmp && apt-get download python3-nftables && dpkg -x python3-nftables_*.deb / \
    && rm -rf /tmp/*.deb /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
# The base has no bytecode for the standard library, and a read-only root cannot cache any.
RUN python3 -m compileall -q -j0 -x '/(test|idlelib|tkinter|turtledemo|pydoc_data|site-packages)/' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

FROM runtime AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev ca-certificates
COPY requirements/image.txt /source/
RUN python3 -m venv /opt/nodegate && /opt/nodegate/bin/pip install --no-cache-dir --no-compile -r /source/image.txt
COPY pyproject.toml README.md /source/
COPY agent /source/agent
COPY dataplane /source/dataplane
COPY bpf /source/bpf
COPY examples /source/examples
# The root is read-only, so Python cannot cache bytecode later. The generated API classes are never imported.
RUN /opt/nodegate/bin/pip install --no-cache-dir --no-compile --no-deps /source \
    && /opt/nodegate/bin/pip uninstall -y pip \
    && python3 -m compileall -q -j0 --invalidation-mode unchecked-hash -x 'kubernetes/.*/(api|models|test|docs)/' /opt/nodegate

# Unpacked, not installed: the package would bring a compiler.
FROM runtime AS headers
RUN apt-get update && cd /tmp \
    && own=$(apt-cache depends "linux-headers-$(dpkg --print-architecture)" | awk '/Depends: linux-headers/ {print $2}') \
    && apt-get download "$own" "${own%-*}-common" && for package in *.deb; do dpkg -x "$package" /headers; done

FROM runtime AS agent
COPY --from=build /opt/nodegate /opt/nodegate
ENV PATH=/opt/nodegate/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENV NODEGATE_HOST_ROOT=/host
ENTRYPOINT ["nodegate"]
CMD ["agent"]

FROM agent AS klipper
ENTRYPOINT ["nodegate", "klipper"]
CMD []

FROM agent AS fast-path
RUN apt-get update && apt-get install -y --no-install-recommends libbpfcc \
    && cd /tmp && apt-get download python3-bpfcc && dpkg -x python3-bpfcc_*.deb / \
    && rm -rf /tmp/*.deb /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
COPY --from=headers /headers/usr/src /usr/src

FROM agent
