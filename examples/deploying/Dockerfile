# Built in the project's folder, whose requirements.txt names loadbook's wheel and its extras.
FROM python:3.12-slim
WORKDIR /project
COPY requirements.txt .
COPY wheels wheels
RUN pip install --no-cache-dir -r requirements.txt \
    && useradd --uid 10001 --create-home loadbook \
    && install -d -o loadbook .loadbook
COPY . .
USER 10001
ENTRYPOINT ["loadbook"]
CMD ["run", "--due"]
