services:
  api:
    build:
      context: .
      args:
        BASE_IMAGE: ${BASE_IMAGE:-python:3.12-slim}
    image: tilemul
    environment:
      # If empty, a key is generated: docker compose exec api cat /data/api-key
      TILEMUL_API_KEY: ${TILEMUL_API_KEY:-}
    ports:
      - ${TILEMUL_PUBLISH:-127.0.0.1:8000}:8000
    volumes:
      - data:/data
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 1m

volumes:
  data:
