# From the top of the checkout:
#   docker build --file examples/kubernetes/Dockerfile --tag weightcast .
FROM debian:12 AS build
COPY scripts/install-packages /source/scripts/
RUN /source/scripts/install-packages build
COPY CMakeLists.txt CMakePresets.json /source/
COPY include /source/include
COPY packaging /source/packaging
COPY src /source/src
WORKDIR /source
RUN cmake --preset release && cmake --build build --target weightcast

FROM debian:12-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends \
      ca-certificates libcurl4 libfmt9 libisal2 libpugixml1v5 libxxhash0 libzstd1 \
 && rm -r /var/lib/apt/lists/*
COPY --from=build /source/build/weightcast /usr/local/bin/
ENTRYPOINT ["weightcast"]
