"""Seeded images of text for the OCR models: several fonts, Chinese too, with blur, noise and JPEG damage.

It needs Debian's fonts-dejavu-core, fonts-liberation, fonts-wqy-microhei and fonts-arphic-uming.
"""

import io
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

FONTS = Path("/usr/share/fonts/truetype")
LATIN = sorted(font for folder in ("dejavu", "liberation") for font in (FONTS / folder).glob("*.ttf"))
LATIN = [font for font in LATIN if "Math" not in font.name]
CHINESE = [FONTS / "wqy/wqy-microhei.ttc", FONTS / "arphic/uming.ttc"]
WORDS = re.findall(r"\b[A-Za-z]{2,11}\b[,.]?", " ".join(topics[key] for key in sorted(topics)))
CHINESE_WORDS = """
    我们 今天 天气 银行 医院 学校 发票 金额 合计 日期 地址 电话 姓名 公司 有限 北京 上海 广州 深圳 道路 产品 名称
    数量 单价 规格 型号 生产 质量 检验 合格 使用 说明 注意 安全 禁止 吸烟 欢迎 光临 谢谢 服务 中心 管理 系统 技术
    研究 发展 经济 社会 文化 历史 教育 科学 环境 保护 城市 交通 火车 飞机 时间 价格 市场 销售 客户 订单 快递 收货
    仓库 材料 设备 工程 建设 项目 报告 会议 通知 申请 审核 批准 签字 盖章 证明 身份 号码 账户 余额 支付 退款 优惠
    活动 咖啡 牛奶 面包 水果 蔬菜 健康 营养 成分 保质期 食品 饮料 酒店 房间 出口
""".split()
USUAL, HARD = (9, 32), (8, 12)  # heights of the type, in pixels


def _phrase(random, letters):
    """Text about as wide as that many Latin letters, and a font for it."""
    is_chinese = random.random() < 0.35
    start, text = random.integers(len(WORDS) - 40), ""
    for index in range(start, start + 40):
        word = random.choice(CHINESE_WORDS) if is_chinese else WORDS[index]
        word = str(random.integers(10000) / 100) if random.random() < 0.12 else word
        longer = text + word if is_chinese else f"{text} {word}".strip()
        if text and len(longer) * (2 if is_chinese else 1) > letters:
            break
        text = longer
    fonts = CHINESE if is_chinese else LATIN
    return text, fonts[random.integers(len(fonts))], 3 * is_chinese  # its strokes need three pixels more


def _colours(random):
    light, dark = tuple(random.integers(160, 256, 3).tolist()), tuple(random.integers(0, 110, 3).tolist())
    return (light, dark) if random.random() < 0.75 else (dark, light)


def _worn(image, random):
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(random.uniform(0, 0.9))), "float32")
    pixels *= np.linspace(1, random.uniform(0.7, 1), image.width)[:, None]
    pixels += random.normal(0, random.uniform(0, 8), pixels.shape)
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(file, "JPEG", quality=int(random.integers(40, 95)))
    return Image.open(file)


def line(random, width=320, heights=USUAL, upside_down=False):
    """A [3, 48, width] input of the recogniser or the classifier, and its text."""
    text, path, extra = _phrase(random, width // 20)
    font, (paper, ink) = ImageFont.truetype(path, int(random.integers(*heights)) + extra), _colours(random)
    left, top, right, bottom = font.getbbox(text)
    image = Image.new("RGB", (right - left + 8, bottom - top + 10), paper)
    ImageDraw.Draw(image).text((4 - left, 5 - top), text, ink, font)
    image = _worn(image.rotate(random.uniform(-1.5, 1.5) + 180 * upside_down, Image.BILINEAR, fillcolor=paper), random)
    image = image.resize((min(width, round(48 * image.width / image.height)), 48), Image.BILINEAR)
    x = np.zeros((3, 48, width), "float32")
    x[:, :, : image.width] = np.asarray(image).transpose(2, 0, 1) / 127.5 - 1
    return x, text


def page(random, size=320):
    """A [3, size, size] input of the detector."""
    (paper, ink), y = _colours(random), 8
    image = Image.new("RGB", (size, size), paper)
    while y < size - 30:
        height = int(random.integers(11, 32))
        text, path, _ = _phrase(random, random.integers(8, size // height + 9))
        ImageDraw.Draw(image).text((random.integers(size // 3), y), text, ink, ImageFont.truetype(path, height))
        y += int(height * random.uniform(1.4, 2.6))
    pixels = np.asarray(_worn(image.rotate(random.uniform(-4, 4), Image.BILINEAR, fillcolor=paper), random)) / 255
    return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1).astype("float32")
