# Built in the project's folder, whose requirements.txt pins loadbook and its extras.
FROM python:3.12-slim
WORKDIR /project
COPY requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt \
    && useradd --uid 10001 --create-home loadbook \
    && install -d -o loadbook .loadbook
COPY . .
USER 10001
ENTRYPOINT ["loadbook"]
CMD ["run", "--due"]
