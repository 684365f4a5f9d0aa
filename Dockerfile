# One image for servers and workers. It has not been built or run: see docs/status.md.
FROM node:22-bookworm-slim AS build
WORKDIR /source
COPY . .
RUN npm ci && npm pack --pack-destination /tmp

FROM node:22-bookworm-slim
RUN apt-get update \
  && apt-get install -y --no-install-recommends bubblewrap ca-certificates curl git \
  && rm -rf /var/lib/apt/lists/*
# An agent's module that is mounted under /app can import "perdure".
WORKDIR /app
COPY --from=build /tmp/perdure-*.tgz /tmp/
RUN npm install /tmp/perdure-*.tgz @aws-sdk/credential-provider-node@3 \
  @temporalio/activity@1.28 @temporalio/client@1.28 @temporalio/envconfig@1 @temporalio/worker@1.28 \
  && install -d -o node -g node /workspace
ENV PATH=/app/node_modules/.bin:$PATH
USER node
WORKDIR /workspace
ENTRYPOINT ["perdure"]
CMD ["worker"]
