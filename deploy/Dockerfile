# From the root of the repository: docker build -f deploy/Dockerfile -t nerite:0.2.0 .
FROM golang:1.26-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv
WORKDIR /src
COPY . .
RUN make build && python3 python/notices.py >bin/third-party-notices.txt && \
    cat .deps/onnxruntime-cpu-*/onnxruntime/LICENSE .deps/onnxruntime-cpu-*/onnxruntime/ThirdPartyNotices.txt >>bin/third-party-notices.txt

FROM python:3.13-slim-bookworm
COPY requirements/run.txt /opt/nerite/
RUN pip install --no-cache-dir -r /opt/nerite/run.txt && useradd --uid 10001 --create-home nerite
COPY --from=build /src/bin/nerite /src/bin/third-party-notices.txt /src/bin/libonnxruntime*.so /opt/nerite/
ENV PATH=/opt/nerite:$PATH
USER 10001
EXPOSE 8000 8001 8002
ENTRYPOINT ["nerite", "--host=0.0.0.0"]
CMD ["--model-repository=/models"]
