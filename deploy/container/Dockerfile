# Installs the .deb, so its context is the folder that `make packages` fills:
#
#   docker build -f deploy/container/Dockerfile -t gpufarm --build-arg BASE=IMAGE target/packages
#
# BASE is an image of Debian or Ubuntu. An agent needs one with its GPUs' runtime.
ARG BASE=debian:bookworm-slim
FROM $BASE

# Further packages from apt, such as pocl-opencl-icd for a farm of CPUs.
ARG PACKAGES=""
# NVIDIA's container runtime brings its OpenCL library, but not the file that names it.
RUN export DEBIAN_FRONTEND=noninteractive \
    && apt-get update \
    && apt-get satisfy -y --no-install-recommends 'systemd-standalone-sysusers | systemd' \
    && apt-get install -y --no-install-recommends ocl-icd-libopencl1 ibverbs-providers $PACKAGES \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
    && mkdir -p /etc/OpenCL/vendors \
    && echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd

COPY gpufarm_*.deb /tmp/gpufarm.deb
RUN dpkg --install /tmp/gpufarm.deb \
    && rm /tmp/gpufarm.deb \
    && install -d -m 700 -o gpufarm -g gpufarm /var/lib/gpufarm

USER gpufarm
ENV HOME=/var/lib/gpufarm FARM_DEFAULT_DATA=/var/lib/gpufarm
EXPOSE 7420
ENTRYPOINT ["farmctl"]
