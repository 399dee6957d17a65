FROM python:3.11.14-slim-bookworm AS base
ENV PYTHONUNBUFFERED=1 PIP_DISABLE_PIP_VERSION_CHECK=1

FROM base AS build
WORKDIR /src
# The dependencies come first, so that a change to the source does not install them again.
COPY pyproject.toml constraints.txt ./
RUN python -m venv /opt/paceline \
    && python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt \
    && /opt/paceline/bin/pip install --only-binary :all: --constraint constraints.txt --requirement requirements.txt

# The next steps delete what the gateway never loads. tests/containers/test_features.py checks what is left.
# These are the libraries' own tests, type stubs and C sources.
RUN find /opt/paceline -type d \( -name tests -o -name include \) -prune -exec rm -r {} + \
    && find /opt/paceline -type f \( -name '*.pyi' -o -name '*.c' \) -delete
# LiteLLM is used as a library, so its proxy server needs no pages or bytecode.
RUN cd /opt/paceline/lib/*/site-packages/litellm/proxy \
    && rm -r scalar swagger \
    && find . -name '*.pyc' -delete
# OpenVINO is given IR and GGUF files, and no other framework's.
RUN find /opt/paceline -regextype egrep -regex '.*_(jax|onnx|paddle|pytorch|tensorflow|tensorflow_lite)_frontend\..*so.*' -delete
# fontTools has each of its compiled modules in Python too.
RUN find /opt/paceline -path '*/fontTools/*.so' -delete
# OpenVINO's GPU and NPU plugins need drivers, so they are set aside for the intel-gpu stage.
RUN mkdir intel-plugins \
    && find /opt/paceline -regextype egrep -regex '.*/openvino/libs/(.*_intel_[gn]pu_.*|cache\.json)' -exec mv {} intel-plugins \;

COPY README.md LICENSE ./
COPY gateway gateway
COPY loadtests loadtests
COPY planner planner
RUN /opt/paceline/bin/pip install --no-deps . \
    && /opt/paceline/bin/pip uninstall --yes pip setuptools

FROM base AS runtime
# A new volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --user-group --create-home paceline \
    && install --directory --owner paceline --group paceline /models /state /home/paceline/results
COPY --from=build /opt/paceline /opt/paceline
COPY loadtests/locustfile.py /home/paceline/
ENV PATH=/opt/paceline/bin:$PATH XDG_CACHE_HOME=/models XDG_STATE_HOME=/state HF_HOME=/models/huggingface HF_HUB_DISABLE_TELEMETRY=1
WORKDIR /home/paceline
USER 10001
EXPOSE 4000
# The first start downloads a model.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30m \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1:4000'); c.request('GET', '/health/ready'); exit(c.getresponse().status != 200)"]
# No shell stands between SIGTERM and the gateway.
ENTRYPOINT ["paceline"]
CMD ["serve", "--host", "0.0.0.0", "--port", "4000"]

FROM runtime AS intel-gpu
USER root
RUN apt-get update \
    && apt-get install --yes --no-install-recommends intel-opencl-icd ocl-icd-libopencl1 \
    && rm -r /var/lib/apt/lists/*
COPY --from=build /src/intel-plugins /opt/paceline/lib/python3.11/site-packages/openvino/libs
USER 10001

# The last stage is the default.
FROM runtime
